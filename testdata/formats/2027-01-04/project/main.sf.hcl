project {
  name    = "example"
  runtime = "process"
}
variable "memory" { default = "64MiB" }
image "tiny" { from = "localhost:5917/tiny:1" }
volume "data" {}
sandbox "main" {
  command = ["sh", "-c", "echo started >/tmp/mark; exec sleep 9999"]
  env     = { MODE = "example" }
  secret "TOKEN" { from_env = "TOKEN" }
  filesystem { read = ["./data"] }
  mount {
    volume   = volume.data
    target   = "/data"
    writable = true
  }
  limits { memory = var.memory }
  health { command = ["true"] }
  audit {}
}
output "name" { value = sandbox.main.name }
sandbox "counter" {
  runtime = "js"
  script  = "var n = 41"
}
approval { signers = "./signers" }
