{{ include "rouse.grpcService" (list . "scaler" (include "rouse.scalerService" .)) }}
