"""The evaluator model behind `judge` rules. It is off until configured."""
