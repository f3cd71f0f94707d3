# Has the Prometheus Operator scrape "pmuctl export" on each node of a Kubernetes cluster.
#
# The exporter runs on the host and has no pod. So this finds the nodes through the Service that the operator
# keeps for the kubelets, and changes the port. Add the labels that your Prometheus selects ServiceMonitors by.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: pmud
spec:
  namespaceSelector:
    matchNames: [kube-system]
  selector:
    matchLabels: { k8s-app: kubelet }
  endpoints:
    - port: https-metrics
      scheme: http
      relabelings:
        - { sourceLabels: [__address__], regex: '(.+):\d+', replacement: '$1:9841', targetLabel: __address__ }
        - { replacement: pmud, targetLabel: job }
        # The operator's labels describe the Service, and would replace pmud's own `service` and `container`.
        # honorLabels is not enough: a series that has no service would get the kubelet's.
        - { action: labeldrop, regex: 'service|container|pod|namespace|endpoint' }
