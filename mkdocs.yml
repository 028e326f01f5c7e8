site_name: milcore
site_description: Learning from weak labels, by reduction to multiple-instance learning

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Using milcore:
      - problems.md
      - inputs.md
      - tuning.md
      - attention.md
      - limits-and-marks.md
      - kernels.md
      - solvers.md
      - large-data.md
      - bounds.md
      - from-misvm.md
  - The command:
      - study.md
      - potency.md
      - single-cells.md
      - command.md
      - workflows.md
      - results.md
      - report.md
      - files.md
      - cohorts.md
      - formats.md
      - model-files.md
  - Extending it:
      - writing-a-reduction.md
      - writing-a-loss.md
      - writing-a-solver.md
      - writing-an-estimator.md
      - checking-a-plugin.md
      - contributing.md
  - Reference:
      - mathematics.md
      - departures.md
      - api.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/accuracy.md
      - benchmarks/outcomes.md
      - benchmarks/other-labels.md
      - benchmarks/intervals.md
      - benchmarks/speed.md
      - benchmarks/command.md
      - benchmarks/files.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: [.]
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins/estimators, plugins/problems, plugins/solvers]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_"]
            docstring_options: {warnings: false}
