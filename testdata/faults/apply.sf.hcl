# Each release replaces one sandbox, updates one, adds one and destroys one.
variable "port" {}
volume "data" {}
network "shared" { count = local.runtime == "process" ? 0 : 1 }
sandbox "keeper" {
  image = var.base
  env   = { RELEASE = var.release }
  secret "SECRET" { from_env = "SECRET" }
  mount {
    volume   = volume.data
    target   = "/data"
    writable = true
  }
  network {
    join    = network.shared
    publish = ["${var.port}:80"]
  }
}
sandbox "tuned" {
  image = var.base
  limits { memory = "${64 + var.release % 40}MiB" }
}
sandbox "passing" {
  for_each = toset(["r${var.release}"])
  image    = var.base
}
