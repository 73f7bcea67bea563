import os

# The tests call these libraries themselves, to learn what the right scores are.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
