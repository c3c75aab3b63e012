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
  - Home: index.md
  - tutorial.md
  - Guides:
      - fitting.md
      - data.md
      - problems.md
      - inference.md
      - limits.md
      - models.md
      - families.md
      - papers.md
      - factors.md
      - mixed.md
      - latent.md
      - terms.md
      - recipes.md
      - many.md
      - efficiency.md
      - simulation.md
      - optimizers.md
      - scale.md
      - reporting.md
      - saving.md
  - Explanations:
      - migrating.md
      - performance.md
      - architecture.md
  - Reference:
      - distributions.md
      - api.md
