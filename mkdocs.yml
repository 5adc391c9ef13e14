site_name: atdata
site_description: Typed machine-learning datasets on plain WebDataset tar shards
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /examples/
hooks: [docs/site_hooks.py]

theme:
  name: material
  font: false # So that the site asks no other host for anything.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          # The source is read, not imported, so the build needs none of atdata's dependencies.
          paths: [atdata-*/src]
          options:
            allow_inspection: false
            extensions: [docs/site_hooks.py]
            # The plugins that names such as `atdata.convert` are forwarded to.
            preload_modules:
              [atdata_arrays, atdata_convert, atdata_edit, atdata_fsspec, atdata_http, atdata_index_sqlite, atdata_join,
               atdata_media, atdata_mix, atdata_names, atdata_ray, atdata_s3, atdata_testing, atdata_text, atdata_torch]
            filters: ["!^_", "!^test_"]
            inherited_members: true
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - coming-from.md
      - glossary.md
  - Guides:
      - Getting data in: [samples.md, writing.md, converting.md, loading.md, storage.md, in-place.md]
      - Working on it: [viewer.md, asking.md, editing.md, views.md, preparing.md, rows.md, names.md, exporting.md, ray.md]
      - Training: [training.md, mixing.md, steering.md, frameworks.md, jax.md]
      - Kinds of data: [media.md, language-models.md, sequences.md]
  - Reference:
      - API:
          - api.md
          - api/atdata.md
          - api/torch.md
          - api/transformers.md
          - api/media.md
          - api/text.md
          - api/ray.md
          - api/local.md
          - api/errors.md
          - api/plugins.md
          - api/hookspecs.md
          - api/testing.md
          - api/kit.md
      - command-line.md
      - codecs.md
      - limits.md
      - benchmarks.md
      - CHANGELOG.md
  - Internals:
      - plugins.md
      - architecture.md
      - format.md
      - publishing.md
      - CONTRIBUTING.md
