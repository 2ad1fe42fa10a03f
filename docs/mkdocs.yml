# For Zensical, which reads the format of MkDocs.
site_name: palette
docs_dir: .
site_dir: .site
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            docstring_options: { warn_missing_types: false, returns_multiple_items: false }
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Integrating:
      - guides/providers.md
      - guides/integrating-a-host.md
      - guides/sessions.md
      - guides/signals.md
      - guides/crewai.md
      - guides/streaming.md
      - guides/local-models.md
      - guides/adapters.md
  - Frameworks:
      - guides/frameworks.md
      - guides/pydantic-ai.md
      - guides/langchain.md
      - guides/deepagents.md
      - guides/openai-agents.md
      - guides/adk.md
      - guides/strands.md
      - guides/claude-agent.md
  - Tools:
      - guides/mcp-servers.md
      - guides/gateway.md
      - guides/skills.md
      - guides/code-mode.md
      - guides/journal.md
  - Rules and production:
      - guides/security.md
      - guides/approval.md
      - guides/service.md
  - Developing:
      - guides/hot-reload.md
      - guides/tracing.md
      - guides/testing.md
      - guides/deepseek-harness.md
  - Reference:
      - reference/api.md
      - reference/runtime.md
      - reference/settings.md
      - reference/search.md
      - reference/what-the-model-sees.md
      - reference/command-line.md
      - reference/gateway-options.md
      - reference/limits.md
      - reference/glossary.md
  - The project:
      - changelog.md
      - benchmarks.md
      - architecture.md
      - internals.md
