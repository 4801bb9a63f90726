groups:
  - name: restante
    rules:
      - alert: RestanteUnhealthy
        expr: restante_healthy == 0
        for: 1m
      - alert: RestanteSubscriberBehind
        expr: restante_durable_oldest_age_seconds > 3600
      - alert: RestanteRefusesSends
        expr: increase(restante_refused_sends_total[5m]) > 0
      - alert: RestanteDiskLow
        expr: restante_store_free_bytes / restante_store_capacity_bytes < 0.1
      - alert: RestanteBackupOld
        expr: time() - restante_last_backup_time_seconds > 2 * 86400
