sandbox "main" {
  image = var.base
  env   = { RELEASE = var.release }
}
