apiVersion: v2
name: greenroom
description: One reinforcement-learning run, with a learner and any number of actors.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.28.0-0"
