# Boots a cluster of one node in this folder. It needs network, mount and process namespaces of its own.
# With DNS set to an address, it also runs what an installed application needs: Services, their names, and workloads.
set -e
mount --make-rshared /
for place in /run /var/log /var/lib /dev/shm; do mount -t tmpfs tmpfs $place; done
# The kubelet would write these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=/run/sysctl-$(echo "${setting%=*}" | tr / -)
    echo "${setting#*=}" >"$file"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$file" "/proc/sys/${setting%=*}"
done
ip address add 10.88.0.1/32 dev lo

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.89.0.0/24", "routes": [{"dst": "10.88.0.1/32"}, {"dst": "10.90.0.0/24"}]}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[grpc]
address = "$PWD/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$PWD/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.invalid/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END
cat >kubelet.yml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$PWD/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [$DNS]
clusterDomain: "${DNS:+cluster.local}"
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
containerLogMaxSize: 4Mi
containerLogMonitorInterval: 3s
END
cat >admin.yml <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: api.crt}}]
users: [{name: admin, user: {token: admin}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
END
echo admin,admin,1,system:masters >tokens.csv

containerd --config containerd.toml >containerd.log 2>&1 &
docker-registry serve registry.yml >registry.log 2>&1 &
etcd --data-dir /run/etcd --unsafe-no-fsync --log-level error >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.88.0.1 --token-auth-file tokens.csv \
    --tls-cert-file api.crt --tls-private-key-file api.key --service-cluster-ip-range 10.90.0.0/24 \
    --service-account-issuer https://test.invalid --service-account-key-file api.crt \
    --service-account-signing-key-file api.key --authorization-mode RBAC --disable-admission-plugins ServiceAccount \
    --kubelet-preferred-address-types InternalIP >api.log 2>&1 &
until [ -S containerd.sock ]; do sleep 0.1; done
ctr --address containerd.sock --namespace k8s.io images import pause.tar
until kubectl --kubeconfig admin.yml get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
# It can miss the change that lets a pod fit, and would then try again only after five minutes.
kube-scheduler --kubeconfig admin.yml --leader-elect=false --secure-port 0 \
    --pod-max-in-unschedulable-pods-duration 1s >scheduler.log 2>&1 &
controllers=garbagecollector,nodelifecycle,persistentvolume-binder,pvc-protection,pv-protection,resourcequota
if [ -n "$DNS" ]; then
    controllers=$controllers,deployment,replicaset,statefulset,job,ttl-after-finished,endpointslice,disruption
    controllers=$controllers,horizontalpodautoscaling
    ip route add 10.90.0.0/24 dev lo src 10.88.0.1
    # The zeros keep it from changing settings of the whole machine.
    kube-proxy --kubeconfig admin.yml --hostname-override node --cluster-cidr 10.89.0.0/24 --conntrack-max-per-core 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0 >proxy.log 2>&1 &
    # Answers last as long as kubeadm lets them.
    cat >Corefile <<END
. {
    bind $DNS
    errors
    kubernetes cluster.local {
        kubeconfig $PWD/admin.yml test
        ttl 30
    }
    cache 30
}
END
    coredns >dns.log 2>&1 &
fi
kube-controller-manager --kubeconfig admin.yml --leader-elect=false --secure-port 0 --pvclaimbinder-sync-period 1s \
    --controllers $controllers >controllers.log 2>&1 &
kubelet --kubeconfig admin.yml --config kubelet.yml --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet-keys" \
    --hostname-override node --node-ip 10.88.0.1 >kubelet.log 2>&1 &
wait
