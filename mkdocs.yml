# Zensical reads this. `uv run python -m tools.build_site` fills build/docs and writes site/.
site_name: MedAgentRx
docs_dir: build/docs
use_directory_urls: false

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false  # they would come from another host
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

extra_css: [site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            filters: public  # what `__all__` names
            separate_signature: true
            show_attribute_values: false
            show_labels: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that git hosts make.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - glossary.md
  - CHANGELOG.md
  - Release a model:
      - custodian.md
      - default-plan.md
      - agent.md
      - supervisor.md
      - auditor.md
  - Fit your case:
      - models.md
      - model-formats.md
      - survival.md
      - outcomes.md
      - plans.md
  - Go on for years:
      - years.md
      - monitor.md
      - reports.md
      - dossier.md
  - Run a server:
      - serving.md
      - deployment.md
      - gate.md
      - dashboard.md
  - Catch leaks and luck:
      - validators.md
      - sham-comparisons.md
      - critic.md
      - multicalibration.md
      - findings.md
      - own-criteria.md
      - demo.md
  - Reference:
      - commands.md
      - plan-keys.md
      - checks.md
      - python.md
      - http-api.md
      - tables.md
      - ledger.md
      - entries.md
  - Theory and measurements:
      - guarantee.md
      - levels.md
      - power.md
      - model-figures.md
      - speed.md
  - For maintainers:
      - architecture.md
      - mutants.md
