site_name: agilerl
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/site_pages.py]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: {warnings: false}

validation:
  nav: {omitted_files: warn}
  links: {anchors: warn, unrecognized_links: warn}
not_in_nav: /tutorials/*

nav:
  - index.md
  - quick-start.md
  - tutorials.md
  - troubleshooting.md
  - Runs:
      - command.md
      - search.md
      - watching.md
      - evaluating.md
      - sharing.md
      - sweeps.md
      - run-folder.md
      - environments.md
  - Algorithms:
      - algorithms/policy-gradient.md
      - algorithms/recurrent.md
      - algorithms/value-based.md
      - algorithms/actor-critic.md
      - multi-agent.md
      - algorithms/multi-agent.md
      - self-play.md
      - offline.md
      - language.md
      - bandits.md
      - llm.md
      - algorithms/llm.md
      - coding.md
      - coding-tasks.md
  - Scale:
      - distributed.md
      - cuda.md
      - llm-scale.md
  - Moving here:
      - migration.md
      - later-agilerl.md
      - convert.md
      - cleanrl.md
  - Results:
      - evolution.md
      - performance.md
      - returns.md
      - llm-results.md
      - coding-results.md
  - Reference:
      - api.md
      - signatures.md
      - networks.md
      - replay.md
      - extending.md
      - architecture.md
      - file-formats.md
