# One configuration for three runtimes:
#
#   sandform apply -var=runtime=process
#   sandform apply -var=runtime=docker
#   sandform apply -var=runtime=kubernetes
#
# Then: sandform exec counter -var=runtime=... -- cat /tmp/count

variable "runtime" {
  default = "process"
}

variable "project" {
  default = "anywhere"
}

variable "base" {
  default = "busybox:1.37"
}

project {
  name    = var.project
  runtime = var.runtime
}

sandbox "counter" {
  image   = var.base
  command = ["sh", "-c", "n=0; while n=$((n + 1)); do echo $n >/tmp/next; mv /tmp/next /tmp/count; sleep 1; done"]
  restart = "always"

  limits {
    memory = "64MiB"
  }

  health {
    command = ["test", "-s", "/tmp/count"]
  }
}
