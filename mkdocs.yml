site_name: descend
site_description: Fast, certified gradient methods that need no tuning
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: index.md
  - Using it:
      - command-line.md
      - models.md
      - reading.md
      - fixed-effects.md
      - pricing.md
      - tables.md
      - estimators.md
      - own-objective.md
      - plan-and-compare.md
      - pytorch.md
      - dask.md
  - How it works:
      - choosing.md
      - certificates.md
      - guarantees.md
      - stochastic-methods.md
      - benchmarks.md
      - architecture.md
  - Reference:
      - api.md
      - limits.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

extra_css: [docstrings.css]

markdown_extensions:
  - pymdownx.betterem:
      smart_enable: all  # the stars of x* and f* in docstrings are not emphasis
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            heading_level: 3
            members: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
