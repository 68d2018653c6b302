"""The full-screen interface of `qctl top`. No other command imports this package, or Textual."""
