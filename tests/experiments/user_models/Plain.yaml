factors: 8
learning_rate: 1e-6
search: {learning_rate: {log_uniform: [0.1, 0.3]}}
