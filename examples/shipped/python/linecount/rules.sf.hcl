project {
  name   = "linecount"
  locked = true
}

variable "python" {
  validation {
    condition     = fileexists("${var.python}/bin/python3")
    error_message = "It must be where Python is installed."
  }
}

sandbox "default" {
  on_demand = true
  env       = { PYTHONPATH = abspath("..") }
  filesystem {
    # This package, the working directory, and a Python that is not the system's.
    read = concat([".", path.cwd], var.python == "/usr" ? [] : [var.python])
  }
}
