project:
  type: website
  output-dir: _docs
  resources: [plotly.min.js]

format:
  html:
    theme: default
    toc: true
    css: styles.css
    grid: {body-width: 920px, margin-width: 200px}
    code-overflow: wrap
    html-math-method: mathml

website:
  title: idsprites_nb
  description: Continual learning on an endless stream of shapes
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Home
        href: index.ipynb
      - section: Tutorials
        contents: tutorials/*.ipynb
      - section: How to
        contents: howto/*.ipynb
      - api.ipynb
      - section: Reference
        contents:
          - data/02_presets.ipynb
          - data/01_scenarios.ipynb
          - data/10_drift.ipynb
          - data/11_dataset_inputs.ipynb
          - runs/08_run.ipynb
          - strategies/01_base.ipynb
          - training/05_metrics.ipynb
          - diagnostics/04_recorder.ipynb
          - defaults.ipynb
          - /0*.ipynb
      - section: Strategies
        contents:
          - section: Baselines
            contents: strategies/baselines/*.ipynb
          - section: Regularization
            contents: strategies/regularization/*.ipynb
          - section: Replay
            contents: strategies/replay/*.ipynb
          - section: Exemplars
            contents: strategies/exemplar/*.ipynb
          - section: Pretrained
            contents: strategies/pretrained/*.ipynb
      - section: Results
        contents: [claims.ipynb, measurements.ipynb, speed.ipynb]
      - section: Internals
        contents:
          - architecture.ipynb
          - section: core
            contents: core/*.ipynb
          - section: rendering
            contents: rendering/*.ipynb
          - section: data
            contents: ["data/0[03-9]*.ipynb", "data/1[2-9]*.ipynb"]
          - section: networks
            contents: networks/*.ipynb
          - section: memory
            contents: memory/*.ipynb
          - section: strategies
            contents: [strategies/00_context.ipynb, strategies/components/*.ipynb]
          - section: storage
            contents: storage/*.ipynb
          - section: training
            contents: "training/0[0-46-9]*.ipynb"
          - section: diagnostics
            contents: "diagnostics/0[0-3]*.ipynb"
          - section: runs
            contents: ["runs/0[0-79]*.ipynb", runs/1*.ipynb]
          - section: reporting
            contents: reporting/*.ipynb
          - section: panels
            contents: panels/*.ipynb
