policy: policy.yaml
encoder: none
