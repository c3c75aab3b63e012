site_name: mle_jax
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
            docstring_options:
              warn_unknown_params: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - fitting.md
  - data.md
  - problems.md
  - inference.md
  - models.md
  - papers.md
  - factors.md
  - mixed.md
  - distributions.md
  - terms.md
  - recipes.md
  - many.md
  - efficiency.md
  - optimizers.md
  - scale.md
  - reporting.md
  - saving.md
  - migrating.md
  - performance.md
  - architecture.md
  - api.md
