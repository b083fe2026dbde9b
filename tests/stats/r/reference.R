# Writes a made-up table, and what R fits on it. Run it in this folder: Rscript reference.R
library(splines)
library(sandwich)
set.seed(1)
n <- 90
d <- data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 1, 9), 1), k = sample(c(4, 6, 8), n, TRUE),
  g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
  m = ifelse(runif(n) < 0.25, NA, round(rnorm(n), 2)), t = sample(c("p", "q", "r", NA), n, TRUE),
  w = sample(1:4, n, TRUE), years = round(runif(n, 0.5, 3), 2)
)
d$z[1:3] <- c(1, 5, 9)
d$y <- round(d$x + (d$g == "b") * d$z + rnorm(n), 3)
d$count <- rpois(n, d$years * exp(0.3 + 0.5 * d$x))
d$size <- round(rgamma(n, 3, scale = d$years * exp(4 + 0.3 * d$x)), 1)
d$cost <- d$size * d$count
d$won <- as.integer(d$count > 1)
write.csv(d, "table.csv", row.names = FALSE, na = "", quote = FALSE)
d[c("g", "h")] <- lapply(d[c("g", "h")], factor)

numbers <- function(x) paste0("[", paste(ifelse(is.finite(x), sprintf("%.12g", x), "null"), collapse = ", "), "]")
entry <- function(name, ...) {
  parts <- sapply(list(...), numbers)
  sprintf("  %s: {%s}", deparse(name), paste0('"', names(parts), '": ', parts, collapse = ", "))
}

formulas <- c(
  "y ~ g/x", "y ~ g/h/x", "y ~ (g + h)/x", "y ~ g/(x + z)", "y ~ g + x %in% g", "y ~ g * h + x %in% (g + h)",
  "y ~ z + g * h/x", "y ~ factor(k)/x - 1",
  'y ~ I(g %in% c("a", "c"))', "y ~ I(k %in% c(4, 8))", "y ~ I(k %in% 5:8)", 'y ~ I(t %in% c("p", "r"))',
  'y ~ I(!g %in% "a")', "y ~ I(2 * m %in% c(-1, 0) + x)",
  "y ~ ifelse(x > 0, x, 0)", "y ~ ifelse(x > 0, log(abs(x)), z)", "y ~ ifelse(is.na(m), 0, m) + is.na(m)",
  "y ~ ifelse(m > 0, x, z)", "y ~ ifelse(x > 0, m, z)", 'y ~ ifelse(x > 0, "up", ifelse(z > 5, "far", "near"))',
  'y ~ ifelse(is.na(t), "none", t)', "y ~ ifelse(x > 0, z > 5, FALSE)", "y ~ is.na(t) + x",
  "y ~ pmax(x, 0) + pmin(z, 4)", "y ~ pmax(x, m, -0.5)", "y ~ pmin(x, m, na.rm = TRUE)",
  "y ~ cut(z, c(0, 3, 5, 10))", "y ~ cut(z, breaks = c(-Inf, 5, Inf), right = FALSE)",
  "y ~ cut(z, c(1, 5, 9), include.lowest = TRUE) * x", "y ~ cut(z, c(9, 1, 5), include.lowest = TRUE, right = FALSE)",
  'y ~ cut(z, c(0, 5, 10), labels = c("low", "high"))', "y ~ cut(m, c(-9, 0, 9))",
  'y ~ relevel(g, "c") * x', 'y ~ relevel(factor(k), ref = "6")', 'y ~ relevel(cut(z, c(0, 3, 6, 9)), "(3,6]")',
  "y ~ ns(z, knots = c(3, 6))", "y ~ ns(z, knots = 5)", "y ~ ns(z, knots = c(4, 6), Boundary.knots = c(2, 8))",
  "y ~ I(m > 0 & x > 0)", "y ~ I(m > 0 | x > 0)", "y ~ I(!(m > 0 & x > 0) | z > 8)", "y ~ x + offset(z)"
)
linear <- sapply(formulas, function(formula) {
  fit <- lm(as.formula(formula), d)
  entry(formula, rows = nobs(fit), estimates = coef(fit), errors = sqrt(diag(vcov(fit))))
})

tweedie <- function(p) {
  family <- quasi("log", "mu")
  family$variance <- function(mu) mu^p
  family$dev.resids <- function(y, mu, w) 2 * w * (y^(2 - p) / ((1 - p) * (2 - p)) - y * mu^(1 - p) / (1 - p) + mu^(2 - p) / (2 - p))
  family
}
families <- list(poisson = poisson(), gamma = Gamma("log"), tweedie = tweedie(1.3), logistic = binomial())
responses <- c(poisson = "count", gamma = "size", tweedie = "cost", logistic = "won")
general <- c()
for (name in names(families)) for (terms in c("x + g", "x * h + offset(log(years))", "0 + g + x + offset(log(years))")) {
  for (weighted in c(FALSE, if (name != "logistic") TRUE)) {
    formula <- paste(responses[name], "~", terms)
    d$weight <- if (weighted) d$w else 1
    fit <- glm(as.formula(formula), families[[name]], d, weight, control = list(epsilon = 1e-15, maxit = 500))
    general <- c(general, entry(
      paste(name, if (weighted) "w" else "", formula, sep = ";"),
      estimates = coef(fit), errors = sqrt(diag(vcov(fit))), p_values = coef(summary(fit))[, 4],
      robust = sqrt(diag(vcovHC(fit, "HC3"))), figures = c(fit$deviance, fit$null.deviance, fit$aic),
      first_row = c(fitted(fit)[1], hatvalues(fit)[1], cooks.distance(fit)[1])
    ))
  }
}
group <- function(name, entries) sprintf('"%s": {\n%s\n}', name, paste(entries, collapse = ",\n"))
writeLines(sprintf("{%s,\n%s}", group("lm", linear), group("glm", general)), "expected.json")
