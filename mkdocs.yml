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
            inherited_members: true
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
  - Tutorial:
      - tutorial/first-release.md
      - tutorial/survival.md
      - tutorial/years.md
  - For custodians:
      - guides/custodian/locking.md
      - guides/custodian/changing-records.md
      - guides/custodian/images.md
      - guides/custodian/language-models.md
      - guides/custodian/databases.md
      - guides/custodian/outcomes.md
      - guides/custodian/plans.md
      - guides/custodian/power.md
      - guides/custodian/validators.md
      - guides/custodian/own-validator.md
      - guides/custodian/serving.md
      - guides/custodian/deployment.md
      - guides/custodian/signing-in.md
      - guides/custodian/notifications.md
      - guides/custodian/keys.md
  - For model builders:
      - guides/agent/looks.md
      - guides/agent/own-rows.md
      - guides/agent/models.md
      - guides/agent/changes.md
      - guides/agent/prompts.md
      - guides/agent/sham-comparisons.md
      - guides/agent/critic.md
      - guides/agent/multicalibration.md
  - For supervisors:
      - guides/supervisor/checking.md
      - guides/supervisor/deciding.md
      - guides/supervisor/reports.md
      - guides/supervisor/gate.md
      - guides/supervisor/monitor.md
      - guides/supervisor/dashboard.md
  - For auditors:
      - guides/auditor/auditing.md
      - guides/auditor/findings.md
  - Reference:
      - reference/glossary.md
      - reference/python.md
      - reference/commands.md
      - reference/plan-keys.md
      - reference/checks.md
      - reference/http-api.md
      - reference/tables.md
      - reference/files.md
      - reference/model-formats.md
      - reference/ledger.md
      - reference/entries.md
      - reference/methods.md
      - CHANGELOG.md
  - Explanation:
      - explanation/default-plan.md
      - explanation/guarantee.md
      - explanation/looks.md
      - explanation/levels.md
      - explanation/graded.md
      - explanation/speed.md
  - For maintainers:
      - architecture.md
