# Writes the synthetic cohorts beside this file, and R's values for them: Rscript outcomes.R
suppressMessages({library(survival); library(riskRegression); library(survey); library(pROC); library(jsonlite)})
set.seed(1)
n <- 400
ids <- sprintf("r%03d", 1:n)

# Censored, with competing events, tied times and tied scores.
x <- rnorm(n)
ends <- cbind(rexp(n, 0.08), rexp(n, 0.1 * exp(x)), rexp(n, 0.04))
risk <- function(blur, h) round(1 - exp(-0.085 * h * exp(0.8 * (x + blur))), 3)
old <- rnorm(n, 0, 0.7); new <- rnorm(n, 0, 0.3)
d <- data.frame(row_id = ids, time = round(apply(ends, 1, min), 1) + 0.05, event = apply(ends, 1, which.min) - 1,
                previous_2 = risk(old, 2), previous_5 = risk(old, 5), candidate_2 = risk(new, 2), candidate_5 = risk(new, 5))
write.csv(d, "censored.csv", row.names = FALSE, quote = FALSE)
censored <- function(d, h) {
  models <- list(previous = d[[paste0("previous_", h)]], candidate = d[[paste0("candidate_", h)]])
  s <- Score(models, Hist(time, event) ~ 1, data = d, times = h, cause = 1, null.model = FALSE, cens.model = "km")
  observed <- summary(survfit(Surv(time, factor(event)) ~ 1, d), times = h)
  both <- function(part, name) list(
    candidate = part$score[[name]][2], se_candidate = part$score$se[2],
    difference = part$contrasts[[paste0("delta.", name)]], se_difference = part$contrasts$se)
  list(auroc = both(s$AUC, "AUC"), brier = both(s$Brier, "Brier"),
       observed_over_expected = list(candidate = observed$pstate[2] / mean(models$candidate)))
}
single <- transform(d, event = as.integer(event == 1))
c5 <- concordance(coxph(Surv(time, event) ~ previous_5, single), coxph(Surv(time, event) ~ candidate_5, single), ymax = 5)
harrell <- list(candidate = unname(c5$concordance[2]), se_candidate = sqrt(c5$var[2, 2]),
                difference = unname(diff(c5$concordance)), se_difference = sqrt(sum(c5$var * c(1, -1, -1, 1))))
values <- list(as_competing = list("2" = censored(d, 2), "5" = censored(d, 5)),
               as_censored = list("2" = censored(single, 2), "5" = c(censored(single, 5), list(c_index = harrell))))

# Three classes.
logits <- matrix(rnorm(3 * n), n) + rep(c(0.5, 0, -1), each = n)
shares <- function(z) round(exp(z) / rowSums(exp(z)), 6)
classes <- c("a", "b", "c")
y <- apply(shares(logits), 1, function(p) sample(3, 1, prob = p))
old <- shares(logits + rnorm(3 * n, 0, 0.7)); new <- shares(logits + rnorm(3 * n, 0, 0.3))
write.csv(setNames(data.frame(ids, classes[y], old, new), c("row_id", "y_true", paste0("previous_", classes), paste0("candidate_", classes))),
          "classes.csv", row.names = FALSE, quote = FALSE)
paired <- function(a, b) list(candidate = mean(a), difference = mean(a - b), se_difference = sd(a - b) / sqrt(n))
values$classes <- setNames(lapply(1:3, function(k) {
  a <- roc(y == k, new[, k], direction = "<", quiet = TRUE); b <- roc(y == k, old[, k], direction = "<", quiet = TRUE)
  list(auroc = list(candidate = a$auc[1], difference = a$auc[1] - b$auc[1], se_difference = sqrt(var(a) + var(b) - 2 * cov(a, b))))
}), classes)
values$classes$rows <- list(accuracy = paired(max.col(new, "first") == y, max.col(old, "first") == y),
                            log_loss = paired(-log(new[cbind(1:n, y)]), -log(old[cbind(1:n, y)])))

# Every case, and the controls of two strata at different rates.
x <- rnorm(3000, -3, 1.3); y <- rbinom(3000, 1, plogis(x))
w <- ifelse(y == 1, 1, ifelse(x > -2, 4, 12))
d <- data.frame(y_true = y, weight = w, previous = round(plogis(x + rnorm(3000, 0, 0.8)), 4),
                candidate = round(plogis(x + rnorm(3000, 0, 0.3)), 4))[runif(3000) < 1 / w, ]
write.csv(cbind(row_id = sprintf("w%03d", seq_len(nrow(d))), d), "weighted.csv", row.names = FALSE, quote = FALSE)
design <- svydesign(~1, weights = ~weight, data = d)
area <- function(s, w) concordance(d$y_true ~ s, weights = w)$concordance
ppv <- function(s, w) weighted.mean(d$y_true[s >= 0.15], w[s >= 0.15])
npv <- function(s, w) 1 - weighted.mean(d$y_true[s < 0.15], w[s < 0.15])
brier <- function(s, w) weighted.mean((d$y_true - s)^2, w)
replicates <- as.svrepdesign(design, type = "JK1")
jackknife <- function(f) {
  found <- withReplicates(replicates, function(w, data) f(d$candidate, w + 1e-12) - f(d$previous, w + 1e-12))
  list(candidate = f(d$candidate, d$weight), difference = coef(found)[[1]], se_difference = SE(found)[[1]])
}
fit <- function(formula, k) {
  m <- svyglm(formula, design, family = quasibinomial(), control = glm.control(1e-12))
  list(candidate = coef(m)[[k]], se_candidate = SE(m)[[k]])
}
ratio <- svyratio(~y_true, ~candidate, design)
values$weighted <- list(
  auroc = jackknife(area), brier = jackknife(brier), ppv_at_threshold = jackknife(ppv), npv_at_threshold = jackknife(npv),
  calibration_slope = fit(y_true ~ qlogis(candidate), 2), calibration_intercept = fit(y_true ~ offset(qlogis(candidate)), 1),
  observed_over_expected = list(candidate = coef(ratio)[[1]], se_candidate = SE(ratio)[[1]]))

packages <- c("riskRegression", "survival", "survey", "pROC")
values$made_with <- paste(c(R.version.string, paste(packages, sapply(packages, function(p) format(packageVersion(p))))), collapse = ", ")
write_json(values, "outcomes.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
