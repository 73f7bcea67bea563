# The smallest plan, with what lets a study outlast its keys. docs/guides/custodian/keys.md explains both.
pccp_version: "1.0"
plan: {id: LONG-LIVED, revision: 1}
max_updates: 1

# Replace with what `medagentrx key new` prints for the keeper of the recovery key.
recovery_key: "2222222222222222222222222222222222222222222222222222222222222222"

timestamps:
  # Replace both with your authority's. Nobody holds the key of this example.
  url: https://stamps.example.org
  roots: |
    -----BEGIN CERTIFICATE-----
    MIIBMjCB2aADAgECAhQZVHmDLERY9OaPWjHj/7u8sB/HNzAKBggqhkjOPQQDAjAP
    MQ0wCwYDVQQDDARSb290MB4XDTAwMDEwMTAwMDAwMFoXDTM2MTIyODA2NDg1NVow
    DzENMAsGA1UEAwwEUm9vdDBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABEAIrDoC
    zo5r6U/u1316EMw86nq7l5SeYcsl+zILXRSAo301NFMgXPywViUgwLBkqYzndEAw
    0Zw/UCGxsEBtsOGjEzARMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDSAAw
    RQIgeRFOmqwsRWsDeffFg5NHnY1gA1gCyVYBnJO1kRTRAC0CIQDnpKG6o9LiIkk6
    ST0pR73Hq9v3X7TPcxRDwlYoQsSfTg==
    -----END CERTIFICATE-----

modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}  # automatic: an agent may submit it

data_management:
  locked_test_set:
    # Replace with what `medagentrx fingerprint TABLE` prints. `medagentrx init` fills it in.
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 20  # looks and formal checks together

performance:
  alpha_total: 0.025  # one-sided
  criteria:
    # Rule out a loss of 0.02 or more in AUROC against the model in use.
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}
