# The protocols. `Definition` in definitions.py says what each key means.
shared:
  - &own {reader: reader.jinja, judge: strict.jinja, refusal_judge: refusal.jinja}
  - &lines "A memory reaches the reader as a line, [date] Speaker: text, within the trial's budget."
  - &no_verdict A reply without a clear verdict is judge_failed and is asked again.
  - &systems The protocol does not set how systems ingest or search.

protocols:
  strict:
    summary: A judge that wants the reference's fact, as precisely as the reference gives it.
    prompts: *own

  permissive:
    summary: A judge that accepts the gist of the reference.
    prompts:
      reader: reader.jinja
      judge: permissive.jinja
      refusal_judge: refusal.jinja

  mixed:
    summary: The official F1 for single-hop questions, and the strict judge for the rest.
    prompts: *own
    metrics: {single_hop: f1}

  typed:
    summary: Answers are compared as names, numbers, dates or sets. It needs no judge.
    prompts: *own
    metric: typed

  locomo:
    summary: >-
      The official LoCoMo scorer alone: F1, and two fixed phrases for adversarial questions.
    prompts: *own
    metric: f1
    has_locomo_formulas: true
    departures:
      - >-
        The reader's prompt is memtrial's own and the same for every category. Upstream adds a hint
        to temporal questions and asks adversarial ones as a choice of two.
      - Scores are not rounded. Upstream rounds each to three decimals.
      - Ranks leave out adversarial questions. Upstream's figure is the one called overall.

  mem0:
    summary: >-
      Mem0's 2025 paper: short answers, a lenient judge, no adversarial questions.
    prompts:
      reader: mem0/reader
      judge: mem0/judge
      refusal_judge: refusal.jinja
    counts_unanswerable: false
    reader: {model: gpt-4o-mini}
    judge: {model: gpt-4o-mini}
    departures:
      - - *systems
        - >-
          Upstream keeps a store per speaker, adds two turns at a time without image captions, and
          takes the top 30 of each store, with no budget.
      - - *lines
        - >-
          All lines fill the first speaker's slot, under both names. Upstream gives each speaker a
          JSON list.
      - The reader's prompt is sent as the user message. Upstream sends a system message.
      - - *no_verdict
        - Upstream counts any label but CORRECT as wrong.
      - F1 and BLEU-1 use the official LoCoMo tokens. Upstream has its own.

  mem0-2026:
    summary: >-
      Mem0's 2026 benchmarks: a reader that never declines and a judge with partial credit.
    prompts:
      reader: mem0-2026/reader
      judge: mem0-2026/judge
      refusal_judge: refusal.jinja
    counts_unanswerable: false
    reader: {max_tokens: 4096, model: gpt-5}
    judge: {max_tokens: 4096, model: gpt-5}
    answer_marker: "ANSWER:"
    departures:
      - - *systems
        - >-
          Upstream adds one turn at a time, with each image's search words, and takes the top 10,
          20, 50 and 200, with no budget.
      - - *lines
        - Upstream spells dates otherwise and puts a heading above the list.
      - - *no_verdict
        - Upstream counts it as wrong.
    variants:
      longmemeval:
        summary: Mem0's 2026 protocol for LongMemEval.
        prompts:
          reader: mem0-2026/longmemeval-reader
          judge: mem0-2026/longmemeval-judge
          refusal_judge: mem0-2026/longmemeval-judge
        says_yes_or_no: true
        reader: {max_tokens: 4096, model: gpt-5}
        judge: {max_tokens: 4096, model: gpt-5}
        answer_marker: "ANSWER:"
        departures:
          - - *systems
            - Upstream takes Mem0's top 200 memories, with no budget.
          - - *lines
            - Upstream groups memories under a heading for each day.
          - - *no_verdict
            - Upstream takes the last yes or no, and otherwise counts the answer as wrong.

  longmemeval:
    summary: The official LongMemEval reader, and its judge for each type of question.
    prompts:
      reader: longmemeval/reader
      judge: longmemeval/general
      judge.temporal-reasoning: longmemeval/temporal
      judge.knowledge-update: longmemeval/update
      judge.single-session-preference: longmemeval/preference
      refusal_judge: longmemeval/abstention
    says_yes_or_no: true
    reader: {max_tokens: 800}
    judge: {max_tokens: 10, model: gpt-4o-2024-08-06}
    verdict_comes_first: true
    departures:
      - - *lines
        - Lines are in rank order. Upstream gives JSON sessions in order of date.
      - - *no_verdict
        - Upstream accepts any reply that contains "yes" and rejects all others.
      - A question without an answer counts as wrong. Upstream leaves it out.

  beam:
    summary: >-
      The official BEAM reader and scorer: a call per rubric item, and tau for event order.
    prompts:
      reader: beam/reader
      judge: beam/judge
      same_event: beam/same-event
    metric: rubric
    metrics: {event_ordering: tau_norm}
    prompted: [rubric, tau_norm]
    judge: {model: gpt-4.1-mini}
    departures:
      - >-
        BEAM has two official scorers. This is that of commit b2da22e, which keeps half points. That
        of b2a3ee8 cuts them to 0.
      - - *systems
        - Upstream has baselines of its own, whose retrieval prompt the reader gets here.
      - *lines
      - >-
        For event order, every line is compared with every rubric item, and a blank line matches
        none. Upstream asks about blank lines too, and stops at a line's first match.
      - Where tau is undefined, equal lists score 1 and others 0. Upstream has no number.
      - - *no_verdict
        - Upstream repairs broken JSON, and takes any reply with "yes" in it for a match.

  personamem:
    summary: PersonaMem's multiple choice, scored by its official letter rule. It needs no judge.
    prompts:
      reader: choice.jinja
    metric: choice
    prompted: []
    letters: abcdefghijklmnopqrstuvwxyz
    has_letter_rule: true
    departures:
      - - *lines
        - Upstream sends the history itself, as chat messages.
      - >-
        The reader's prompt is memtrial's own, with a line for each choice and upstream's
        <final_answer>. Upstream has one sentence, and the choices as a Python list.
      - The persona's system messages reach a system as turns of the speaker System.
      - A question without an answer counts as wrong. Upstream leaves it out.

  halumem:
    summary: >-
      HaluMem's question answering: its judge says correct, hallucinated or omitted.
    prompts:
      reader: halumem/reader
      judge: halumem/judge
    metric: three_way
    prompted: [three_way]
    reader: {model: gpt-4o}
    judge: {model: gpt-4o}
    departures:
      - Only question answering is run. Upstream also judges extraction and updates.
      - - *systems
        - Upstream takes the top 20 memories, with no budget.
      - Every system gets the reader's prompt that upstream gives Mem0. Upstream has four.
      - - *lines
        - The user speaks under the persona's name.
      - - *no_verdict
        - Upstream reports each share with and without such answers.

  memora:
    summary: >-
      Memora's reader and FAMA: a call for each check of what is recalled or forgotten.
    prompts:
      reader: memora/reader
      judge: memora/judge
    metric: fama
    prompted: [fama]
    reader: {max_tokens: 500, model: gpt-4o-mini}
    judge: {model: gpt-4.1}
    departures:
      - - *systems
        - Upstream takes the top 50 memories, with no budget.
      - - *lines
        - Upstream numbers them, and adds each one's relevance.
      - >-
        The reader is asked even without memories, where upstream gives a fixed refusal, and by
        default at temperature 0, where upstream has 0.7.
      - >-
        Upstream's judges are a panel: gpt-4.1, claude-haiku-4.5 and gemini-2.5-flash.
      - - *no_verdict
        - Upstream looks for yes or no anywhere in it, and otherwise fails the check.

  beam-strict:
    summary: BEAM's reader and rubric, with the order of events read whatever the layout.
    prompts:
      reader: beam/reader
      judge: beam/judge
      same_event: beam/same-event
    metric: rubric
    metrics: {event_ordering: event_order}
    prompted: [rubric, tau_norm, event_order]
    judge: {model: gpt-4.1-mini}
    corrects: beam
    departures:
      - >-
        Event order is the share of pairs in the right order. Upstream's tau, which also counts
        blank lines and headings, is the protocol beam.
      - >-
        BEAM has two official scorers. This is that of commit b2da22e, which keeps half points. That
        of b2a3ee8 cuts them to 0.
      - - *systems
        - Upstream has baselines of its own, whose retrieval prompt the reader gets here.
      - *lines
      - - *no_verdict
        - Upstream repairs broken JSON, and takes any reply with "yes" in it for a match.

  personamem-strict:
    summary: PersonaMem's multiple choice, where a refusal is no choice. It needs no judge.
    prompts:
      reader: choice.jinja
    metric: choice
    prompted: []
    letters: abcdefghijklmnopqrstuvwxyz
    corrects: personamem
    departures:
      - >-
        The choice that was made is scored. Upstream's letter rule, which finds one in a refusal, is
        the protocol personamem.
      - - *lines
        - Upstream sends the history itself, as chat messages.
      - >-
        The reader's prompt is memtrial's own, with a line for each choice and upstream's
        <final_answer>. Upstream has one sentence, and the choices as a Python list.
      - The persona's system messages reach a system as turns of the speaker System.
      - A question without an answer counts as wrong. Upstream leaves it out.

# The published prompts. `Upstream` in definitions.py says what each key means.
published:
  mem0/reader: {file: mem0-prompts.py, holders: {ANSWER_PROMPT: 0}, fill: mem0_reader}
  mem0/judge: {file: mem0-llm_judge.py, holders: {ACCURACY_PROMPT: 0}, json: true}
  mem0-2026/reader:
    file: mem0-2026-locomo-prompts.py
    holders: {ANSWER_GENERATION_PROMPT: 0}
    fill: mem0_2026_reader
  mem0-2026/judge:
    file: mem0-2026-locomo-prompts.py
    holders: {JUDGE_SYSTEM_PROMPT: 0, _JUDGE_TEMPLATE: 0}
    fill: mem0_2026_judge
    json: true
  mem0-2026/longmemeval-reader:
    file: mem0-2026-longmemeval-prompts.py
    holders: {ANSWER_GENERATION_PROMPT: 0}
    fill: mem0_2026_reader
  mem0-2026/longmemeval-judge: {file: mem0-2026-longmemeval-prompts.py, holders: {JUDGE_PROMPT: 0}}
  longmemeval/reader:
    file: longmemeval-run_generation.py
    # The step-by-step prompt, which upstream's script uses by default.
    holders: {answer_prompt_template: 1}
    fill: longmemeval_reader
  longmemeval/general: {file: longmemeval-evaluate_qa.py, holders: {template: 0}}
  longmemeval/temporal: {file: longmemeval-evaluate_qa.py, holders: {template: 1}}
  longmemeval/update: {file: longmemeval-evaluate_qa.py, holders: {template: 2}}
  longmemeval/preference: {file: longmemeval-evaluate_qa.py, holders: {template: 3}}
  longmemeval/abstention: {file: longmemeval-evaluate_qa.py, holders: {template: 4}}
  beam/reader:
    file: beam-prompts.py
    holders: {answer_generation_for_rag: 0}
    tags: {context: context, question: question}
  beam/judge:
    file: beam-prompts.py
    holders: {unified_llm_judge_base_prompt: 0}
    tags: {rubric_item: reference, llm_response: prediction}
  beam/same-event:
    file: beam-compute_metrics.py
    holders: {system_msg: 0, user_msg: 0}
    tags: {first_paragraph: reference, second_paragraph: prediction}
  halumem/reader: {file: halumem-prompts.py, holders: {PROMPT_MEMZERO: 0}}
  halumem/judge: {file: halumem-eval_tools.py, holders: {EVALUATION_PROMPT_FOR_QUESTION: 0}}
  memora/reader:
    file: memora-memory_to_answer.py
    holders: {system_prompt: 0, user_prompt: 0}
    tags: {question: question, memory_text: context}
  memora/judge:
    file: memora-memory_to_answer.py
    holders: {system_prompt: 1, user_prompt: 1}
    tags: {generated_answer: prediction, eval_question: reference}
