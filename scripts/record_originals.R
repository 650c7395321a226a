# Records what the R originals give on small made-up inputs, so that the tests need no R.
#
#   apt-get install --no-install-recommends r-bioc-{edger,deseq2,preprocesscore,scran,scater,sva} \
#     r-cran-{sctransform,mass,glmnet,e1071,nnls,quadprog,wgcna,jsonlite}
#   Rscript scripts/record_originals.R tests/deconv/classic/originals.json.gz
#
# Tables are recorded as samples by genes.

set.seed(1)

negative_binomial <- function(levels, depths, spread, size) {
  means <- outer(levels, depths) * rlnorm(length(levels) * length(depths), 0, spread)
  matrix(rnbinom(length(means), mu = means, size = size), nrow(means),
         dimnames = list(paste0("g", seq_along(levels)), paste0("s", seq_along(depths))))
}

levels <- rlnorm(300, 3, 1.6)
bulk <- negative_binomial(levels, rlnorm(6, 0, 0.5), 0.2, 1 / (0.05 + 1 / levels))
bulk[1:30, 1:2] <- bulk[1:30, 1:2] * 6
cells <- negative_binomial(rlnorm(400, -2.2, 1.6), rlnorm(130, 0, 0.4), 0.3, 4)

signature <- matrix(round(rlnorm(80 * 4, 2, 0.8) * rlnorm(80, 0, 0.5), 2), 80)
shares <- cbind(c(0.4, 0.3, 0.2, 0.1), c(0.7, 0, 0.25, 0.05), c(0, 0.1, 0, 0.9))
mixtures <- signature %*% shares * rlnorm(80 * 3, 0, 0.15)
mixtures[c(3, 17, 40), ] <- mixtures[c(3, 17, 40), ] * 3
mixtures <- round(mixtures, 2)
folds <- sample(rep(1:10, 8))
batches <- rbind(t(mixtures), t(signature))

edger <- function(counts, method) {
  edgeR::cpm(edgeR::calcNormFactors(edgeR::DGEList(counts), method = method))
}
by_sample <- function(fit) t(apply(mixtures, 2, fit))
cross_validated <- function(alpha) {
  by_sample(function(y) {
    # Given the path, each fold is fitted at its penalties; otherwise glmnet interpolates the fold's own path.
    path <- glmnet::glmnet(signature, y, alpha = alpha)$lambda
    coef(glmnet::cv.glmnet(signature, y, alpha = alpha, lambda = path, foldid = folds, thresh = 1e-12))[-1]
  })
}
support_vectors <- function(y) {
  x <- (signature - mean(signature)) / sd(signature)
  y <- c(scale(y))
  fits <- sapply(c(0.25, 0.5, 0.75), function(nu) {
    model <- e1071::svm(x, y, type = "nu-regression", kernel = "linear", nu = nu, scale = FALSE)
    proportions(pmax(c(t(model$coefs) %*% model$SV), 0))
  })
  fits[, which.min(colSums((x %*% fits - y)^2))]
}
on_simplex <- function(y) {
  quadprog::solve.QP(crossprod(signature), crossprod(signature, y), cbind(1, diag(4)), c(1, 0, 0, 0, 0), 1)$solution
}
admixture <- function() {
  genes <- paste0("g", 1:80)
  WGCNA::proportionsInAdmixture(data.frame(genes, signature), `colnames<-`(t(mixtures), genes))$datCoef
}
corrected_counts <- function() {
  sparse <- as(cells, "CsparseMatrix")
  found <- as.matrix(sctransform::correct_counts(sctransform::vst(sparse, return_cell_attr = TRUE, verbosity = 0),
                                                 sparse, verbosity = 0))
  all <- cells * 0
  all[rownames(found), ] <- found
  all
}

packages <- c("edgeR", "DESeq2", "preprocessCore", "scran", "scater", "sctransform", "sva", "MASS", "glmnet", "e1071",
              "nnls", "quadprog", "WGCNA")
recorded <- list(
  versions = lapply(setNames(nm = packages), function(name) format(packageVersion(name))),
  bulk = t(bulk), cells = t(cells), signature = signature, mixtures = t(mixtures), folds = folds - 1,
  tmm = t(edger(bulk, "TMM")),
  tmm_cell_totals = colSums(edger(cells, "TMM")),
  uq = t(edger(bulk, "upperquartile")),
  median_ratio_factors = DESeq2::estimateSizeFactorsForMatrix(bulk),
  positive_ratio_factors = DESeq2::estimateSizeFactorsForMatrix(cells, type = "poscounts"),
  vst = t(DESeq2::varianceStabilizingTransformation(bulk)),
  qn = t(preprocessCore::normalize.quantiles(bulk + 0)),
  scater = t(scater::normalizeCounts(bulk, log = FALSE)),
  scran_factors = scran::calculateSumFactors(cells),
  sctransform = t(corrected_counts()),
  combat = t(sva::ComBat(t(batches), rep(1:2, c(3, 4)))),
  nnls = by_sample(function(y) nnls::nnls(signature, y)$x),
  simplex = by_sample(on_simplex),
  ols = by_sample(function(y) coef(lm(y ~ signature))[-1]),
  admixture = unname(as.matrix(admixture())),
  rlm = by_sample(function(y) coef(MASS::rlm(y ~ signature, maxit = 100))[-1]),
  ridge = cross_validated(0), elasticnet = cross_validated(0.2), lasso = cross_validated(1),
  dcq = by_sample(function(y) {
    glmnet::glmnet(signature, y, alpha = 0.05, lambda.min.ratio = 0.2, thresh = 1e-12)$beta[, 100]
  }),
  nu_svr = by_sample(support_vectors)
)
output <- gzfile(commandArgs(trailingOnly = TRUE)[1], "w")
writeLines(jsonlite::toJSON(recorded, digits = I(7), auto_unbox = TRUE), output)
close(output)
