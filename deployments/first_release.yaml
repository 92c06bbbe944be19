# The deployments of memtrial 0.1.0, which left no record on the server of what it shipped.
deployments:
  - name: adhoc
    description: Any trial. With no parameter, the offline demo.
    entrypoint: memtrial.flows.benchmark.benchmark

  - name: smoke
    description: 20 LoCoMo questions with a paid reader and judge, to see that everything works.
    entrypoint: memtrial.flows.benchmark.benchmark
    parameters: { spec: smoke }
    triggers:
      - type: event
        name: Smoke-test a released system
        expect: [memtrial.system.released]
        parameters:
          systems:
            - "{{ event.payload.system }}"

  - name: tiers
    description: LoCoMo at budgets of 512 to 4096 tokens, with a paid reader and judge.
    entrypoint: memtrial.flows.benchmark.benchmark
    parameters: { spec: tiers }

  - name: public
    description: LoCoMo at four budgets and ten runs, with a paid reader and judge. Plan it first.
    entrypoint: memtrial.flows.benchmark.benchmark
    parameters: { spec: public }

  - name: nightly
    description: A fresh trial every night, compared with a baseline. Free as shipped.
    entrypoint: memtrial.flows.nightly.nightly
    schedules:
      - { cron: "0 2 * * *", timezone: UTC, slug: nightly }
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }

  - name: aggregate
    description: Check a trial's gates and write its report again.
    entrypoint: memtrial.flows.aggregate.aggregate
    triggers:
      - type: event
        name: Aggregate a changed trial
        expect: [memtrial.trial.changed]
        parameters:
          folder: "{{ event.payload.folder }}"

  - name: rescore
    description: Ask for a trial's missing verdicts, or replay it with other models.
    entrypoint: memtrial.flows.rescore.rescore

  - name: rank
    description: Lost writes and retrieval rank on a corpus of facts. Needs no reader or judge.
    entrypoint: memtrial.flows.rank.rank

  - name: probe
    description: Fabrication, retraction, leaks between stores, and data left after a drop.
    entrypoint: memtrial.flows.probe.probe
