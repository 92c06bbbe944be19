# The datasets that go by a name. `files` has the SHA-256 of each download, by its address. With a
# `folder`, the address is that of an archive, and the SHA-256 that of the files in this folder of it.
# A dataset without `files` is bundled, in the folder of its name.

demo:
  benchmark: demo
  summary: "Bundled, model-written conversations with questions in LoCoMo's five categories"

locomo:
  benchmark: locomo
  summary: "LoCoMo: 10 long conversations, 1,986 questions (3 MB download)"
  files:
    https://raw.githubusercontent.com/snap-research/locomo/3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data/locomo10.json:
      79fa87e90f04081343b8c8debecb80a9a6842b76a7aa537dc9fdf651ea698ff4

longmemeval-s:
  benchmark: longmemeval
  summary: "LongMemEval: 500 questions, each with about 48 sessions (277 MB download)"
  files:
    https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/98d7416c24c778c2fee6e6f3006e7a073259d48f/longmemeval_s_cleaned.json:
      d6f21ea9d60a0d56f34a05b609c79c88a451d2ae03597821ea3d5a9678c3a442

longmemeval-m:
  benchmark: longmemeval
  summary: "LongMemEval: 500 questions, each with about 500 sessions (2.7 GB download)"
  files:
    https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/98d7416c24c778c2fee6e6f3006e7a073259d48f/longmemeval_m_cleaned.json:
      9d79e5524794a2e6900a3aa9cb7d9152c5a3e8319c9a87c25494ba1eacee495f

longmemeval-oracle:
  benchmark: longmemeval
  summary: "LongMemEval: 500 questions, evidence sessions only (15 MB download)"
  files:
    https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/98d7416c24c778c2fee6e6f3006e7a073259d48f/longmemeval_oracle.json:
      821a2034d219ab45846873dd14c14f12cfe7776e73527a483f9dac095d38620c

beam-100k:
  benchmark: beam
  summary: "BEAM: 20 conversations of 100,000 tokens, 400 questions (5 MB download)"
  files:
    https://huggingface.co/datasets/Mohammadta/BEAM/resolve/3205395e897e7318c7b094ef4e6047b9b82dbb03/data/100K-00000-of-00001.parquet:
      c0519be25907005ba873c927c50877471d550873039d96c041554d0075a78ace

beam-500k:
  benchmark: beam
  summary: "BEAM: 35 conversations of 500,000 tokens, 700 questions (34 MB download)"
  files:
    https://huggingface.co/datasets/Mohammadta/BEAM/resolve/3205395e897e7318c7b094ef4e6047b9b82dbb03/data/500K-00000-of-00001.parquet:
      af05921c979355038e1761b7cde3d2dd713200dd3071b278de0200f6c7f30122

beam-1m:
  benchmark: beam
  summary: "BEAM: 35 conversations of a million tokens, 700 questions (66 MB download)"
  files:
    https://huggingface.co/datasets/Mohammadta/BEAM/resolve/3205395e897e7318c7b094ef4e6047b9b82dbb03/data/1M-00000-of-00001.parquet:
      41b5acbbb55a586b1305514ef9d9fb03365d9b3331b598a1c2dd7603d93ef533

beam-10m:
  benchmark: beam
  summary: "BEAM: 10 conversations of ten million tokens, 200 questions (344 MB download)"
  files:
    https://huggingface.co/datasets/Mohammadta/BEAM-10M/resolve/9b2096193fe74e2837e4713e483351e19817773c/data/10M-00000-of-00002.parquet:
      31d96fd47ec56221d202e68792f26c00e49467dd4b36ee105c36ebd19ef78ad5
    https://huggingface.co/datasets/Mohammadta/BEAM-10M/resolve/9b2096193fe74e2837e4713e483351e19817773c/data/10M-00001-of-00002.parquet:
      a4f13fe25af51d57405ae41008689c31d1421377f3efde56a024b441deb2ee65

personamem-32k:
  benchmark: personamem
  summary: "PersonaMem: 37 conversations, 589 multiple-choice questions (7 MB download)"
  files:
    https://huggingface.co/datasets/bowen-upenn/PersonaMem-v1/resolve/a8076d5608c93ba2a28983cd78aa99b01a163ae7/questions_32k.csv:
      cccd34cf53e0bc4d9536c04cff5ca045156d9a4e227e83327112482840bbc93c
    https://huggingface.co/datasets/bowen-upenn/PersonaMem-v1/resolve/a8076d5608c93ba2a28983cd78aa99b01a163ae7/shared_contexts_32k.jsonl:
      217247ebfec9e8442fc53570c795ab69f21aad08745f7de78d9beab51b122d4a

halumem-medium:
  benchmark: halumem
  summary: "HaluMem: 20 users, 3,467 questions, each asked after its session (34 MB download)"
  files:
    https://huggingface.co/datasets/IAAR-Shanghai/HaluMem/resolve/cb04336aa1b732d4b24f5186c552456b4099806e/HaluMem-Medium.jsonl:
      486fbc130a5c8781a2af27ffa508a1d7855245137aa449c193ac4d29c45634e7

memora-weekly:
  benchmark: memora
  summary: "Memora: 10 personas whose facts change, 150 questions (29 MB download)"
  folder: data/weekly
  files:
    https://github.com/geniesinc/Memora/archive/a6493188efc836d6511ed5e4163fe3ba87da30ff.tar.gz:
      0589a79c9f03f7bd610c014267dd8d0aa6dde3a4f45a29328600d030cf5a645a

memora-monthly:
  benchmark: memora
  summary: "Memora: 10 personas whose facts change, 150 questions (29 MB download)"
  folder: data/monthly
  files:
    https://github.com/geniesinc/Memora/archive/a6493188efc836d6511ed5e4163fe3ba87da30ff.tar.gz:
      a926d056f69adcdadbdebfe74060bf3756d5c509ae7e67c3433b975a38445668

memora-quarterly:
  benchmark: memora
  summary: "Memora: 10 personas whose facts change, 300 questions (29 MB download)"
  folder: data/quarterly
  files:
    https://github.com/geniesinc/Memora/archive/a6493188efc836d6511ed5e4163fe3ba87da30ff.tar.gz:
      2f18674d49ffa28ac1fa97ce57e3b29277f40b43cd653649a2095486ab72e9ed
