project {
  name = var.project
}

variable "project" {
  default = "example-docker"
}

variable "base" {
  description = "Any image with busybox."
  default     = "busybox:1.37"
}

image "web" {
  from    = var.base
  command = ["httpd", "-f", "-p", "8080", "-h", "/www"]

  copy {
    source = "./site"
    target = "/www"
  }
}

network "backend" {}

volume "pages" {}

sandbox "web" {
  image   = image.web
  restart = "on-failure"

  network {
    join = [network.backend]
  }
  limits {
    memory = "64MiB"
  }
  health {
    command = ["wget", "-q", "-O", "/dev/null", "http://localhost:8080/"]
  }
  audit {}
}

# It can reach web, and nothing else.
sandbox "agent" {
  image      = var.base
  command    = ["sh", "-c", "wget -q -O /pages/index.html http://web:8080/ && exec sleep 999999999"]
  depends_on = [sandbox.web]

  secret "API_TOKEN" {
    from_env = "API_TOKEN"
  }
  network {
    join = [network.backend]
  }
  mount {
    volume   = volume.pages
    target   = "/pages"
    writable = true
  }
  limits {
    memory  = "64MiB"
    timeout = "1m"
  }
}

policy "small" {
  applies_to    = "sandbox"
  condition     = self.limits.memory <= bytes("256MiB")
  error_message = "${self.address} may use at most 256 MiB."
}

output "web" {
  value = sandbox.web.name
}
