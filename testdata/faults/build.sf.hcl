variable "registry" { default = "" }
image "copied" {
  from = var.base
  push = var.registry == "" ? null : "${var.registry}/${var.project}/copied:test"
  copy {
    source = "./context/app"
    target = "/app"
  }
}
sandbox "copied" { image = image.copied }
