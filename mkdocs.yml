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
  - How to:
      - classifier.md
      - regression.md
      - audit.md
      - specs.md
      - solving.md
      - extending.md
  - Explanation:
      - estimates.md
      - hidden.md
      - weighting.md
      - mathematics.md
      - architecture.md
  - Reference:
      - inputs.md
      - api.md
  - Evidence:
      - benchmarks.md
      - benchmarks-weighting.md
      - reproductions.md
