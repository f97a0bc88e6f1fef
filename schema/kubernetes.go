package schema

// RuntimeKubernetes is also the name of the site that the kubeconfig's current context leads to.
const RuntimeKubernetes = "kubernetes"

// settleSize gives a volume in a cluster the size that its claim needs, and refuses a size where nothing would enforce it.
func (l *loader) settleSize(r *Resource, site string) {
	switch v, runtime := r.Spec.Volume, RuntimeAt(site); {
	case v == nil:
	case !r.Sets("size") && runtime == RuntimeKubernetes:
		v.Size = 1 << 30
	case r.Sets("size") && runtime != RuntimeKubernetes:
		l.Fail(r.Where("size", ""), "Invalid size", "Only Kubernetes gives a volume a size, and this one is on %s. Remove size, or make it null there.", site)
	case r.Sets("size") && v.Size < 1<<20:
		l.Fail(r.Where("size", ""), "Invalid size", `It must be 1MiB or more. A bare number counts bytes; write "10GiB".`)
	}
}
