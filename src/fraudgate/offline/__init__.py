"""Working on files: train, tune, predict, backtest and their reports."""
