# `make docs` builds this. The navigation comes from docs/README.md, and manual/ does the rest.
site_name: mcpbridge
strict: true
hooks: [manual/hooks.py]

validation:
  nav:
    omitted_files: warn

theme:
  name: material
  custom_dir: manual/theme
  font: false
  features: [content.code.copy, navigation.footer, navigation.top, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [manual.css]

plugins: [search, offline]
extra:
  generator: false
  polyfills: [iframe-worker.js] # without one of this name, the offline plugin has each page fetch its own
