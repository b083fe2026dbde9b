"""Fits the peers' models to the JSON on standard input, and saves them in the working folder."""

import json
import sys

import joblib
import numpy as np
from features import features
from sklearn.linear_model import LinearRegression, LogisticRegression

tables = json.load(sys.stdin)
linear, logistic = tables["linear"], tables["logistic"]
x = [[row[f"x{index + 1}"] for index in range(10)] for row in linear]
joblib.dump(LinearRegression().fit(x, [row["y"] for row in linear]), "linear.joblib")
unpenalised = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
joblib.dump(unpenalised.fit(list(map(features, logistic)), [row["won"] for row in logistic]), "logistic.joblib")
