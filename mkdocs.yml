# The manual as a site: `uv run --group docs mkdocs serve`. It loads nothing from another host.
site_name: Logos
site_description: A Python runtime for AI agents that act on the world.
strict: true
exclude_docs: /site/
hooks: [docs/site/links.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: black }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As GitHub makes anchors.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site/methods.py, docs/site/keywords.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Installing: install.md
      - Tutorial: tutorial.md
      - Agents in Python: agents.md
      - Under your own code: sessions.md
      - Pydantic AI: pydantic-ai.md
      - OpenAI Agents SDK: openai-agents.md
      - LangChain and LangGraph: langchain.md
  - Guides:
      - Crashes and undo: effects.md
      - Policy and approvals: gate.md
      - Budgets: budgets.md
      - Prompt injection: provenance.md
      - The sandbox: sandbox.md
      - Models: models.md
      - The embedded model: local-model.md
      - MCP servers: mcp.md
      - Plugins: plugins.md
      - Context and memory: context.md
      - Teams: teams.md
      - Events and workflows: reacting.md
      - The graph: graph.md
      - History: history.md
      - Testing: testing.md
      - Evaluations: evals.md
      - Serving: serving.md
      - The console: console.md
      - Tenants: tenants.md
      - Many machines: deploying.md
  - Reference:
      - Python API: api.md
      - Runtime methods: runtime.md
      - Command line: cli.md
      - Configuration: configuration.md
      - Built-in tools: builtins.md
      - HTTP API: http.md
      - The log: log.md
      - Plugin protocol: protocol.md
      - Limits: limits.md
      - Guarantees: guarantees.md
  - About:
      - Compared with others: comparison.md
      - Performance: performance.md
      - Crash tests: crashes.md
      - Architecture: architecture.md
      - Where the ideas come from: ideas.md
      - Changelog: repository/CHANGELOG.md
