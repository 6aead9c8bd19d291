site_name: maxent_shift
site_description: Maximum-entropy learning for biased samples, with certified solutions
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
nav:
  - index.md
  - tutorial.md
  - Tasks:
      - classifier.md
      - regression.md
      - estimates.md
      - hidden.md
      - audit.md
  - Your own model:
      - specs.md
      - weighting.md
      - solving.md
      - extending.md
  - Reference:
      - inputs.md
      - api.md
      - mathematics.md
      - architecture.md
  - Evidence:
      - benchmarks.md
      - reproductions.md
