"""The covariance of the estimates, from the Hessian and the scores."""
