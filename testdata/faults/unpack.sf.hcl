image "copied" {
  from = var.base
  copy {
    source = "./context/app"
    target = "/app"
  }
}
sandbox "copied" {
  image     = image.copied
  on_demand = true
}
