# The adaptive margin and the transport loss, by Optuna with early stopping.
vary:
  loss.act.gamma0: {low: 0.02, high: 0.5}
  loss.act.alpha: {low: 0, high: 1}
  loss.act.beta: {low: 0.5, high: 50, log: true}
  loss.transport.weight: {low: 0.03, high: 3, log: true}
  loss.transport.epsilon: {low: 0.02, high: 0.5, log: true}
trials: 16
