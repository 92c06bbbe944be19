# Where a model's reasoning opens and closes, as regular expressions in which case is ignored.
# A server that skips special tokens leaves only their words. NAME stands for `name`.
name: '(?:\w+:|longcat_|judge_)?(?:think(?:ing)?|thoughts?|reasoning|analysis|scratchpad)'
forms:
  - ['<\|?NAME\|?>', '<\|?/NAME\|?>']
  - ['\[NAME\](?-i:(?<=[A-Z]\]))', '\[/NAME\]']
  - ['◁NAME▷', '◁/NAME▷']
  - ['<\|(?:begin_of|start)_NAME\|>', '<\|end_(?:of_)?NAME\|>']
  # Harmony
  - - '(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)'
    - '(?:<\|start\|>assistant)?<\|channel\|>final(?:\s*<\|constrain\|>\w+)?<\|message\|>'
  - ['(?-i:\Aanalysis(?=[A-Z]))', '(?-i:assistant\n?final)']
  # Gemma, Granite, Apertus and Apriel
  - ['<\|channel>thought|<unused94>', '<channel\|>|<unused95>']
  - ['\AHere is my thought process:', '(?-i:Here is my response:)']
  - ['<\|inner_prefix\|>', '<\|inner_suffix\|>']
  - ['\AHere are my reasoning steps:', '\[BEGIN FINAL RESPONSE\]']
