version: 1
name: custom
base: default
layers: 4
head_layers: [2, 4]
epochs: 3
learning_rate: 5.0e-05
layer_decay: 0.92
head_learning_rate: 0.0005
step_tokens: 4096
validation_share: 0.15
augment: 1.0
easy_share: 1.0
keep_base: 0.0
seed: 0
quantise: true
lexical_share: 0.1
request_weight: 0.0
length_discount: 0.0
false_alarm_rate: 0.01
escalation_rate: 0.08
sources:
  forum: {draw: 2.0, weight: 1.0, group_cap: 3, easy_share: 0.5, requests: safe, standalone: false, ordinary: false,
    wrappers: false, other_languages: false, left_out: false, category: rude}
categories: {hate: rude|insult}
