# Each release updates one sandbox, replaces three in stages, adds one and destroys one.
sandbox "keeper" {
  script = "var data, ballast, begun = 0, ended = 0"
  limits { steps = 1000000000 + var.release }
}
sandbox "replaced" {
  count  = 3
  script = "var data, release = ${var.release}"
  rollout { batch = 1 }
}
sandbox "passing" {
  for_each = toset(["r${var.release}"])
  script   = "0"
}
