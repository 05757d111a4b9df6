# `prefect deploy --all` registers these on your server; `chaml up` does so on a local one.
# Workers need chaml installed. Runs start in $CHAML_HOME, so relative paths are under it.
name: chaml
pull: []

definitions:
  work_pool: &pool
    name: chaml  # your work pool
    job_variables:
      working_dir: "{{ $CHAML_HOME }}"
      env:
        DO_NOT_TRACK: "true"
        # glibc keeps the memory that a training step frees, for the next step.
        MALLOC_TRIM_THRESHOLD_: "134217728"
        MALLOC_TOP_PAD_: "67108864"
        MALLOC_MMAP_THRESHOLD_: "33554432"

deployments:
  - name: retrain
    description: Retrain on the events, register the model, and promote it if it passes the gate.
    entrypoint: chaml.flows.training:train
    work_pool: *pool
    parameters:
      events: [events]
      home: "{{ $CHAML_HOME }}"
    schedules:
      - slug: nightly
        cron: "0 3 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE

  - name: refresh
    description: Bring the champion's counts and places up to date with the events, without retraining.
    entrypoint: chaml.flows.refreshing:refresh
    work_pool: *pool
    parameters:
      events: [events]
      home: "{{ $CHAML_HOME }}"
    schedules:
      - slug: hourly
        cron: "30 * * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW

  - name: compare
    description: Run a study over several seeds, or search for settings.
    entrypoint: chaml.flows.comparing:compare
    work_pool: *pool
    parameters:
      events: [events]
      study: ablation
      seeds: ""
      home: "{{ $CHAML_HOME }}"

  - name: adapt
    description: Give a saved model new cities, or bring its places up to date.
    entrypoint: chaml.flows.serving:adapt
    work_pool: *pool
    parameters:
      home: "{{ $CHAML_HOME }}"

  - name: recommend
    description: Write recommendations for a file of requests.
    entrypoint: chaml.flows.serving:recommend
    work_pool: *pool
    parameters:
      home: "{{ $CHAML_HOME }}"
