site_name: survquant
site_description: Survival analysis beyond the single hazard ratio
use_directory_urls: false # so that the built site also opens from a folder

theme:
  name: readthedocs
  highlightjs: false # it would load from another site; Pygments colours the code instead
  navigation_depth: 3
extra_css:
  - assets/manual.css

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

hooks:
  - docs/api_hook.py
exclude_docs: |
  *.py
  __pycache__/

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            line_length: 80
            docstring_section_style: list

nav:
  - Home: index.md
  - choosing.md
  - from-other-software.md
  - Tutorials:
      - A trial: tutorial-trial.md
      - A cohort: tutorial-cohort.md
      - A genomic study: tutorial-genomics.md
      - A prognostic signature: tutorial-signature.md
  - Data:
      - formulas.md
      - files.md
      - time-dependent.md
      - missing-data.md
      - datasets.md
  - Curves:
      - curves.md
      - competing-risks.md
  - Any regression:
      - questions.md
      - confounding.md
      - validation.md
      - saving.md
  - Percentiles:
      - quantile-regression.md
      - percentile-questions.md
      - diagnostics.md
      - laplace-powell.md
      - Delayed entry and intervals: other-censoring.md
      - unconditional.md
      - forest.md
  - Hazards and time ratios:
      - cox.md
      - Shared frailty: frailty.md
      - weighted-cox.md
      - fine-gray.md
      - aft.md
  - Markers:
      - screening.md
      - quantile-screening.md
      - screening-questions.md
      - genotypes.md
      - joint-model.md
      - penalised.md
      - cluster.md
      - scikit-learn.md
  - Reports:
      - report.md
      - exporting.md
      - command-line.md
  - Reference:
      - api.md
      - arguments.md
      - speed.md
      - Few events and few clusters: small-samples.md
      - Evidence: evidence.md
      - architecture.md
