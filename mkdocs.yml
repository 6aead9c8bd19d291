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
  - Use:
      - tutorial.md
      - survey.md
      - hospital.md
      - cookbook.md
      - penalties.md
      - classifier.md
      - regression.md
      - diagnostics.md
      - comparing.md
      - compiler.md
      - weighting.md
      - estimates.md
      - solvers.md
      - iwsvm.md
      - plots-and-data.md
      - extending.md
  - Reference:
      - mathematics.md
      - inputs.md
      - saving.md
      - api.md
  - Evidence:
      - benchmarks.md
      - reproduction-rba.md
      - reproduction-iwsvm.md
  - Contributing:
      - architecture.md
