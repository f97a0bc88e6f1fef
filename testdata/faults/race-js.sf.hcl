sandbox "main" { script = "var release = ${var.release}" }
