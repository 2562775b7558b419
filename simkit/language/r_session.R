# Serves r_session.py. A request is a call as text, and perhaps numbers after it. Each line of a reply
# starts with a mark, so that it is told from whatever the user's code prints.
local({
  requests <- file("stdin", "rb")
  loaded <- list()
  numbers <- function(count) readBin(requests, "double", count)
  reply <- function(...) {
    while (sink.number() > 0) sink()
    fields <- gsub("\t", " ", gsub("\r?\n", "\v", enc2utf8(c(...))), fixed = TRUE)
    writeLines(c("", paste(c("\001simkit", fields), collapse = "\t")), useBytes = TRUE)
    flush(stdout())
  }

  versions_of <- function(waiting) {
    found <- c(R = as.character(getRversion()))
    while (length(waiting <- setdiff(waiting, c(names(found), "")))) {
      about <- suppressWarnings(packageDescription(waiting[1]))
      found[waiting[1]] <- if (is.list(about)) about$Version else "missing"
      if (is.list(about)) waiting <- c(waiting, trimws(sub("[(].*", "", unlist(strsplit(c(about$Depends, about$Imports, ""), ",")))))
    }
    paste(names(found), found)
  }

  # The code without its comments, and the packages that it names. A "?" marks one that it only asks about.
  describe <- function(text) {
    code <- parse(text = text, keep.source = FALSE)
    named <- character()
    visit <- function(node) {
      if (is.call(node) && is.name(node[[1]]) && length(node) > 1) {
        call <- as.character(node[[1]])
        is_literal <- is.character(node[[2]]) || (is.name(node[[2]]) && is.null(node$character.only))
        if (call %in% c("::", ":::", "library", "require") && is_literal) named <<- c(named, as.character(node[[2]]))
        if (call %in% c("requireNamespace", "loadNamespace") && is.character(node[[2]])) named <<- c(named, paste0("?", node[[2]]))
      }
      if (is.recursive(node)) for (part in as.list(node)) if (!missing(part)) visit(part)
    }
    visit(code)
    reply(paste(unlist(lapply(code, deparse, control = "digits17")), collapse = "\n"), unique(named))
  }

  versions <- function(packages) reply(versions_of(unlist(packages)))

  # Run a file, and give the parameters of its function that have no default.
  define <- function(key, file, name, texts, data_files) {
    home <- new.env(parent = globalenv())
    run <- function(file) for (each in parse(text = texts[[file]], keep.source = FALSE)) eval(each, home)
    home$source <- function(file, ...) {
      if (file %in% names(texts)) return(run(file))
      if (!basename(file) %in% basename(as.character(data_files))) {
        stop("a change to ", file, ' would go unnoticed, as its name is computed. Write it out, as in source("helper.R").')
      }
      base::source(file, local = home)
    }
    run(file)
    if (!is.function(home[[name]])) stop("it defines no function ", name, call. = FALSE)
    loaded[[key]] <<- home[[name]]
    parameters <- formals(home[[name]])
    reply(names(parameters)[vapply(parameters, identical, NA, quote(expr = ))])
  }

  as_formula <- function(text, factors) {
    factors$C <- function(x, reference = NULL) if (is.null(reference)) factor(x) else relevel(factor(x), as.character(reference))
    # As in simkit, a condition is one column of 0 and 1, and min() and max() go row by row.
    factors$I <- function(x) base::I(if (is.logical(x)) as.numeric(x) else x)
    functions <- list(min = pmin, max = pmax, expit = plogis, logit = qlogis, where = ifelse)
    tryCatch(
      as.formula(text, list2env(factors, parent = list2env(functions, parent = globalenv()))),
      error = function(error) stop("R cannot read the formula ", text, ". Write it in the function, or make the term a variable.")
    )
  }

  # `columns` has each column's levels, or NULL. The reply is a line for each replicate.
  estimate <- function(key, columns, count, arguments) {
    sizes <- numbers(count)
    seeds <- numbers(count)
    values <- lapply(columns, function(levels) numbers(sum(sizes)))
    is_factor <- lengths(columns) > 0
    values[is_factor] <- Map(function(codes, levels) structure(as.integer(codes), levels = unlist(levels), class = "factor"), values[is_factor], columns[is_factor])
    ends <- cumsum(sizes)
    estimator <- loaded[[key]]
    call <- as.call(c(quote(estimator), quote(data), lapply(arguments, enquote)))
    # By name, or R would match an option such as `d` to `data`.
    if (length(arguments) && names(formals(estimator))[1] != "...") names(call)[2] <- names(formals(estimator))[1]
    for (replicate in seq_len(count)) {
      rows <- seq_len(sizes[replicate]) + (ends[replicate] - sizes[replicate])
      data <- list2DF(lapply(values, `[`, rows), length(rows))
      set.seed(seeds[replicate], "Mersenne-Twister", "Inversion", "Rejection")
      warned <- "0"
      fields <- tryCatch(
        withCallingHandlers(
          fields_of(eval(call)),
          warning = function(condition) {
            warned <<- "1"
            tryInvokeRestart("muffleWarning")
          },
          message = function(condition) tryInvokeRestart("muffleMessage")
        ),
        error = function(error) c("error", conditionMessage(error))
      )
      reply(warned, fields)
    }
  }

  # A table goes column by column, each after its name. Numbers go in hexadecimal, which loses no digit.
  fields_of <- function(result) {
    if (!is.list(result) || is.null(names(result)) || length(unique(lengths(result))) != 1) {
      return(c("other", class(result)[1]))
    }
    text <- lapply(result, function(column) if (is.numeric(column)) sprintf("%a", as.double(column)) else paste0("'", column, recycle0 = TRUE))
    c("table", length(result), unlist(Map(c, names(result), text), use.names = FALSE))
  }

  repeat {
    size <- numbers(1)
    if (!length(size)) break
    request <- rawToChar(readBin(requests, "raw", size))
    reply(tryCatch({
      eval(str2lang(request))
      "\002done"
    }, error = function(error) c("\002failed", conditionMessage(error))))
  }
})
