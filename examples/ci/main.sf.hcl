# Copy this folder to the top of a repository. docs/ci.md explains the workflows.

project {
  name = var.project
}

variable "project" {
  default = "example-ci"
}

variable "base" {
  description = "Any image with busybox."
  default     = "busybox:1.37"
}

# Once this is applied, whatever widens access needs a signature in approvals/.
# approval {
#   signers = "allowed_signers"
# }

sandbox "worker" {
  count   = 2
  image   = var.base
  restart = "on-failure"

  network {
    allow = ["api.example.com:443"]
  }
  limits {
    memory = "64MiB"
  }
}

policy "small" {
  condition     = self.limits.memory <= bytes("256MiB")
  error_message = "${self.address} may use at most 256 MiB."
}
