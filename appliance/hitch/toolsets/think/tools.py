"""Worksheets for thinking a problem through. No model runs behind them."""
