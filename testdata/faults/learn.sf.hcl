sandbox "learner" {
  image     = var.base # a comment to keep
  on_demand = true
}
