package kube

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are the parts of the API's types that the package writes or reads.

type header struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   metadata `json:"metadata"`
	kind       kind
}

func (h header) head() header { return h }

type metadata struct {
	Name              string                     `json:"name,omitempty"`
	UID               string                     `json:"uid,omitempty"`
	ResourceVersion   string                     `json:"resourceVersion,omitempty"`
	Labels            map[string]string          `json:"labels,omitempty"`
	Annotations       map[string]string          `json:"annotations,omitempty"`
	OwnerReferences   []ownerReference           `json:"ownerReferences,omitempty"`
	Finalizers        []string                   `json:"finalizers,omitempty"`
	CreationTimestamp time.Time                  `json:"creationTimestamp,omitzero"`
	DeletionTimestamp time.Time                  `json:"deletionTimestamp,omitzero"`
	ManagedFields     []struct{ Time time.Time } `json:"managedFields,omitempty"`
}

func (m metadata) lastWritten() time.Time {
	last := m.CreationTimestamp
	for _, write := range m.ManagedFields {
		if write.Time.After(last) {
			last = write.Time
		}
	}
	return last
}

func (m metadata) leaving() bool { return !m.DeletionTimestamp.IsZero() }

type ownerReference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// specified is an object to write that has a spec.
type specified[Spec any] struct {
	header
	Spec Spec `json:"spec"`
}

// live is an object as the server has it. Its spec is kept whole, so that no field can change unseen.
type live struct {
	header
	Spec   json.RawMessage
	Status status
}

type status struct {
	Phase, PodIP, Message                    string
	Ready, ReadyReplicas                     int
	Conditions                               []condition
	ContainerStatuses, InitContainerStatuses []containerStatus
}

type condition struct {
	Type, Status, Message string
	LastTransitionTime    time.Time
}

type containerStatus struct {
	Name             string
	Ready            bool
	RestartCount     int
	State, LastState struct {
		Waiting    *struct{ Reason, Message string }
		Running    *struct{ StartedAt time.Time }
		Terminated *struct {
			ExitCode        int
			Reason, Message string
		}
	}
}

type configMap struct {
	header
	Immutable  bool              `json:"immutable,omitempty"`
	BinaryData map[string][]byte `json:"binaryData"`
}

type secret struct {
	header
	Immutable bool              `json:"immutable"`
	Data      map[string][]byte `json:"data"`
}

// workloadSpec is a Deployment's or a Job's.
type workloadSpec struct {
	Replicas                *int                  `json:"replicas,omitempty"`
	RevisionHistoryLimit    *int                  `json:"revisionHistoryLimit,omitempty"`
	Selector                *metav1.LabelSelector `json:"selector,omitempty"`
	Strategy                typed                 `json:"strategy,omitzero"`
	Suspend                 *bool                 `json:"suspend,omitempty"`
	BackoffLimit            *int                  `json:"backoffLimit,omitempty"`
	ActiveDeadlineSeconds   int64                 `json:"activeDeadlineSeconds,omitempty"`
	TTLSecondsAfterFinished int                   `json:"ttlSecondsAfterFinished,omitempty"`
	Template                *podTemplate          `json:"template,omitempty"`
}

type typed struct {
	Type string `json:"type"`
}

type podTemplate struct {
	Metadata metadata `json:"metadata"`
	Spec     podSpec  `json:"spec"`
}

type podSpec struct {
	AutomountServiceAccountToken  bool              `json:"automountServiceAccountToken"`
	EnableServiceLinks            bool              `json:"enableServiceLinks"`
	RestartPolicy                 string            `json:"restartPolicy"`
	TerminationGracePeriodSeconds int64             `json:"terminationGracePeriodSeconds"`
	ActiveDeadlineSeconds         int64             `json:"activeDeadlineSeconds,omitempty"`
	RuntimeClassName              string            `json:"runtimeClassName,omitempty"`
	NodeSelector                  map[string]string `json:"nodeSelector"`
	Hostname                      string            `json:"hostname"`
	Subdomain                     string            `json:"subdomain,omitempty"`
	DNSConfig                     dnsConfig         `json:"dnsConfig,omitzero"`
	HostAliases                   []hostAlias       `json:"hostAliases,omitempty"`
	SecurityContext               podSecurity       `json:"securityContext"`
	InitContainers                []container       `json:"initContainers"`
	Containers                    []container       `json:"containers"`
	Volumes                       []volume          `json:"volumes"`
}

type dnsConfig struct {
	Searches []string `json:"searches"`
}

type hostAlias struct {
	IP        string   `json:"ip"`
	Hostnames []string `json:"hostnames"`
}

type podSecurity struct {
	RunAsUser           int64       `json:"runAsUser"`
	RunAsGroup          int64       `json:"runAsGroup"`
	RunAsNonRoot        bool        `json:"runAsNonRoot"`
	FSGroup             *int64      `json:"fsGroup,omitempty"`
	FSGroupChangePolicy string      `json:"fsGroupChangePolicy,omitempty"`
	SeccompProfile      typed       `json:"seccompProfile"`
	Sysctls             []nameValue `json:"sysctls,omitempty"`
}

type nameValue struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}

type container struct {
	Name            string            `json:"name"`
	Image           string            `json:"image"`
	ImagePullPolicy string            `json:"imagePullPolicy"`
	Command         []string          `json:"command"`
	WorkingDir      string            `json:"workingDir,omitempty"`
	Env             []nameValue       `json:"env,omitempty"`
	Resources       resources         `json:"resources"`
	SecurityContext containerSecurity `json:"securityContext"`
	VolumeMounts    []volumeMount     `json:"volumeMounts"`
	ReadinessProbe  *readinessProbe   `json:"readinessProbe,omitempty"`

	TerminationMessagePath   string `json:"terminationMessagePath,omitempty"`
	TerminationMessagePolicy string `json:"terminationMessagePolicy,omitempty"`
}

type resources struct {
	Limits   amounts `json:"limits"`
	Requests amounts `json:"requests"`
}

type amounts struct {
	CPU     *resource.Quantity `json:"cpu,omitempty"`
	Memory  *resource.Quantity `json:"memory,omitempty"`
	Storage *resource.Quantity `json:"storage,omitempty"`
}

type containerSecurity struct {
	Privileged               bool `json:"privileged"`
	AllowPrivilegeEscalation bool `json:"allowPrivilegeEscalation"`
	ReadOnlyRootFilesystem   bool `json:"readOnlyRootFilesystem"`
	Capabilities             struct {
		Add  []string `json:"add,omitempty"`
		Drop []string `json:"drop"`
	} `json:"capabilities"`
}

type volumeMount struct {
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
}

type readinessProbe struct {
	Exec struct {
		Command []string `json:"command"`
	} `json:"exec"`
	PeriodSeconds    int64 `json:"periodSeconds"`
	TimeoutSeconds   int64 `json:"timeoutSeconds"`
	FailureThreshold int64 `json:"failureThreshold"`
	SuccessThreshold int64 `json:"successThreshold"`
}

type volume struct {
	Name      string          `json:"name"`
	EmptyDir  *emptyDir       `json:"emptyDir,omitempty"`
	Claim     claimSource     `json:"persistentVolumeClaim,omitzero"`
	Secret    secretSource    `json:"secret,omitzero"`
	Projected projectedSource `json:"projected,omitzero"`
}

type emptyDir struct {
	Medium    string             `json:"medium,omitempty"`
	SizeLimit *resource.Quantity `json:"sizeLimit,omitempty"`
}

type claimSource struct {
	ClaimName string `json:"claimName"`
}

type secretSource struct {
	SecretName  string `json:"secretName"`
	DefaultMode int    `json:"defaultMode"`
}

type projectedSource struct {
	Sources     []projection `json:"sources"`
	DefaultMode int          `json:"defaultMode"`
}

type projection struct {
	ConfigMap nameValue `json:"configMap"`
}

type claimSpec struct {
	AccessModes []string `json:"accessModes"`
	Resources   struct {
		Requests amounts `json:"requests"`
	} `json:"resources"`
}

type serviceSpec struct {
	Type                     string            `json:"type"`
	ClusterIP                string            `json:"clusterIP,omitempty"`
	PublishNotReadyAddresses bool              `json:"publishNotReadyAddresses,omitempty"`
	Selector                 map[string]string `json:"selector"`
	Ports                    []servicePort     `json:"ports,omitempty"`
}

type servicePort struct {
	Name       string `json:"name"`
	Protocol   string `json:"protocol"`
	Port       uint16 `json:"port"`
	TargetPort uint16 `json:"targetPort"`
}

type policySpec struct {
	PodSelector metav1.LabelSelector `json:"podSelector"`
	PolicyTypes []string             `json:"policyTypes"`
	Ingress     []policyRule         `json:"ingress,omitempty"`
	Egress      []policyRule         `json:"egress,omitempty"`
}

type policyRule struct {
	From  []policyPeer `json:"from,omitempty"`
	To    []policyPeer `json:"to,omitempty"`
	Ports []policyPort `json:"ports,omitempty"`
}

type policyPeer struct {
	PodSelector       *metav1.LabelSelector `json:"podSelector,omitempty"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	IPBlock           *ipBlock              `json:"ipBlock,omitempty"`
}

type ipBlock struct {
	CIDR   string   `json:"cidr"`
	Except []string `json:"except,omitempty"`
}

type policyPort struct {
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port,omitempty"`
	EndPort  uint16 `json:"endPort,omitempty"`
}
