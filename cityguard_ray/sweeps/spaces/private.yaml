# Private training. Its noise follows from epsilon, steps and sample_rate.
recipe: private
vary:
  private.epsilon: [1, 2, 4, 8]
  private.clip: {low: 0.002, high: 0.2, log: true}
  private.lr: {low: 0.1, high: 2, log: true}
  private.steps: {low: 20, high: 200, log: true}
  private.sample_rate: {low: 0.1, high: 1}
trials: 24
